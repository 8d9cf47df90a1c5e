from hotfold.cli.main import main

main()
