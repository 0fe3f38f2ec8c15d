apiVersion: v2
name: ingress
description: Traefik as an ingress controller on port 443, with the fewest settings
version: 1.0.0
