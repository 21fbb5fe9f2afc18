subdir('model')
subdir('container')
subdir('transition')
subdir('scheduler')
policy = policy_scheduler
