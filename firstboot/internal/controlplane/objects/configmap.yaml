# Tells a node's agent that imgbuild founded this cluster, and so to wait for the controller's settings.
apiVersion: v1
kind: ConfigMap
metadata:
  name: imgbuild
  namespace: kube-public
data:
  version: "1"
