from pmg_dask.cli import main

main()
