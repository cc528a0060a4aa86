"""The torch modules that a model file describes, and the arrays that go in and out of them."""
