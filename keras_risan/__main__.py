from keras_risan.cli.main import main

raise SystemExit(main())
