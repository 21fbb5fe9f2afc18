subdir('shader')
subdir('kernels')
subdir('unit')
subdir('fuzz')
subdir('bench')
subdir('native')
subdir('guest')
subdir('guest/programs')
if get_option('driver_headers') != ''
  subdir('emulator')
endif
