# A pod network for one node, which installs itself the way that CNI add-ons do.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ptp
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: ptp}
  template:
    metadata:
      labels: {app: ptp}
    spec:
      hostNetwork: true
      tolerations:
        - operator: Exists
      containers:
        - name: install
          image: localhost/imgbuild/pause:3.10.1
          imagePullPolicy: Never
          command: [/usr/bin/bash, -c, 'echo "$CONFIG" > /net.d/new && mv /net.d/new /net.d/10-ptp.conflist && exec sleep infinity']
          env:
            - {name: PATH, value: /usr/bin}
            - name: CONFIG
              value: |
                {"cniVersion": "1.0.0", "name": "ptp", "plugins": [{"type": "ptp", "ipam":
                  {"type": "host-local", "subnet": "10.244.200.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
          volumeMounts:
            - {name: config, mountPath: /net.d}
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
            - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
      volumes:
        - name: config
          hostPath: {path: /etc/cni/net.d}
        - name: usr
          hostPath: {path: /usr}
