"""Systems described in the .ini files of Arm's Vela compiler."""
