"""Driver for the Robotiq 2F-85 over Modbus RTU or TCP, based on pymodbus."""
