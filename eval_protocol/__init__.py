"""Write an eval once, as a pytest function."""
