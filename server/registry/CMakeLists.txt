tessera_library(registry
  PUBLIC tessera_config tessera_metrics tessera_scheduler tessera_tasks
  PRIVATE tessera_devices)
