"""Linear operators on tensors. `base.LinearOperator` is the interface that training and every method use."""
