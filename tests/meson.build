subdir('emulator/shader')
subdir('support')
subdir('unit')
subdir('fuzz')
subdir('bench')
subdir('native/programs')
subdir('guest/programs')
# What runs again under ThreadSanitizer.
alias_target('threaded', lease_driver, threaded_tests)
if get_option('driver_headers') != ''
  subdir('emulator')
endif
