"""The command line of Arm's Vela compiler, so that a build script needs only the command's name changed."""
