subdir('model')
subdir('queues')
subdir('transition')
subdir('scheduler')
policy = policy_scheduler
