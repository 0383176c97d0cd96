# Generates the package PACKAGE_NAME, which the wheels of the test environment lack. Its subdirectory declares
# the interfaces that the tests use, with the real package's field names, types and order.
cmake_minimum_required(VERSION 3.20)
project(${PACKAGE_NAME} C CXX)

foreach(package ament_cmake rosidl_default_generators ${DEPENDENCIES})
  find_package(${package} REQUIRED)
endforeach()
# rclpy needs no C++ type support, which would double the build time.
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:")

file(GLOB interface_files RELATIVE ${CMAKE_SOURCE_DIR} msg/*.msg action/*.action)
rosidl_generate_interfaces(${PACKAGE_NAME} ${interface_files} DEPENDENCIES ${DEPENDENCIES})
ament_package()
