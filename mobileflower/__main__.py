from mobileflower.cli.main import main

main()
