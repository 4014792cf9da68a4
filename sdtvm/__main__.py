from sdtvm.cli import main

main()
