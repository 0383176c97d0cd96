"""Driver for the Franka Panda or FR3 arm and the Franka Hand, based on franky."""
