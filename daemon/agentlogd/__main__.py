from agentlogd.cli.main import main

main()
