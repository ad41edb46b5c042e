"""leashd: session and message stores, an audit log and an app log, spread over projects."""
