subdir('emulator/shader')
subdir('support')
subdir('unit')
subdir('fuzz')
subdir('bench')
subdir('native/programs')
subdir('guest/programs')
if get_option('driver_headers') != ''
  subdir('emulator')
endif
