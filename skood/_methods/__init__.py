"""One file or folder a method, with its formula and then the estimator that users see."""
