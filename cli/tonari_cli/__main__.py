from tonari_cli.main import main

main()
