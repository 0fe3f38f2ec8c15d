# A workload with data on its node's disk: each pod of it adds its own name to a file.
apiVersion: apps/v1
kind: Deployment
metadata: {name: ledger, namespace: default}
spec:
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: {imgbuild/role: worker}
      containers:
        - name: ledger
          image: localhost/imgbuild/pause:3.10.1
          imagePullPolicy: Never
          command: [/usr/bin/bash, -c, 'echo "$HOSTNAME" >>/data/pods; cat /data/pods; exec /usr/bin/sleep infinity']
          env:
            - {name: PATH, value: /usr/bin}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
            - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
      volumes:
        - name: data
          hostPath: {path: /var/ledger, type: DirectoryOrCreate}
        - name: usr
          hostPath: {path: /usr}
