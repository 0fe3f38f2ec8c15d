# A pod with the programs of its node, since no registry is in reach. It logs who connects,
# and answers a length and that many bytes with their digest.
metadata:
  generateName: probe-
spec:
  terminationGracePeriodSeconds: 0
  tolerations:
    - operator: Exists
  containers:
    - name: probe
      image: localhost/imgbuild/pause:3.10.1
      imagePullPolicy: Never
      command: [/usr/bin/systemd-socket-activate, --listen=0.0.0.0:8080, --accept, --inetd,
        /usr/bin/bash, -c, 'read length; head -c $length | sha256sum']
      env:
        - {name: PATH, value: "/usr/sbin:/usr/bin"}
      volumeMounts:
        - {name: usr, mountPath: /usr, readOnly: true}
        - {name: usr, mountPath: /lib, subPath: lib, readOnly: true}
        - {name: usr, mountPath: /lib64, subPath: lib64, readOnly: true}
  volumes:
    - name: usr
      hostPath: {path: /usr}
