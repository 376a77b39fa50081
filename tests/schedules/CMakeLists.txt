hone_test(schedules LINK hone_schedules)
