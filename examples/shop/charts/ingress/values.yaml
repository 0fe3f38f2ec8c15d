image: traefik:v3.5
replicas: 2
