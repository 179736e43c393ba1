"""Dataset, prediction and report code shared by the PaCO2, blood gas and hypoxaemia models."""
