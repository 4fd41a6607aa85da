from rainbowx.cli import main

main()
