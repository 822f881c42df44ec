# Record in MLflow: at tracking.uri, else MLFLOW_TRACKING_URI, else <output_dir>/mlflow.db.
uri: null
# By default MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID, else `runner`.
experiment: null
tags: {}
artifacts: all
