from qdepot.cli import main

main()
