from jaxhmm.cli import main

main()
