"""Find or install CmdStan, build the programs and run them."""
