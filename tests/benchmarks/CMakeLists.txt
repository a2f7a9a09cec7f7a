add_executable(hardware_limits hardware_limits.cc)
target_link_libraries(hardware_limits PRIVATE Threads::Threads)
