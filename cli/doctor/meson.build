doctor_sources = files('client.c', 'diagnosis.c', 'doctor.c', 'network.c', 'storage.c')
