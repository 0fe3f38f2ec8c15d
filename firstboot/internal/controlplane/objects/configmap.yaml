# Tells a node's agent that imgbuild founded this cluster, and which pod network to set up.
apiVersion: v1
kind: ConfigMap
metadata:
  name: imgbuild
  namespace: kube-public
data:
  version: "1"
  network: bridge
