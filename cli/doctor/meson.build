doctor_sources = files('client.c', 'doctor.c', 'exam.c', 'network.c', 'storage.c')
