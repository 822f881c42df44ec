# Record in MLflow: at tracking.uri, else MLFLOW_TRACKING_URI, else <output_dir>/mlflow.db.
uri: null
experiment: runner
tags: {}
artifacts: all
