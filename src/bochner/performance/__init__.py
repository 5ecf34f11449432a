"""What a change in its inputs costs a model, estimated before the labels come."""
