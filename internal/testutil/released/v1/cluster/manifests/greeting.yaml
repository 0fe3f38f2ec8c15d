apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
  namespace: default
data:
  text: hello
