tessera_library(base
  PUBLIC absl::any_invocable absl::function_ref absl::status absl::statusor absl::strings
         absl::str_format absl::synchronization absl::time Threads::Threads)
