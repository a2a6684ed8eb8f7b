from icgeom.cli import main

main()
