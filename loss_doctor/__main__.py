from loss_doctor.cli import main

main()
