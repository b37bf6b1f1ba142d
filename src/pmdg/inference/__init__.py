"""Using a trained model: loading, predicting, calibrating and exporting."""
