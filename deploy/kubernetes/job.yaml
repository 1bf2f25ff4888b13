# Four pods of two ranks that become one MPI job as they are scheduled, in the order of their indices.
apiVersion: batch/v1
kind: Job
metadata:
  name: ocean
spec:
  completionMode: Indexed
  # These two and --jobs must be equal: with fewer pods at a time the group never gathers.
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      # Otherwise the Service "rdv" puts variables such as RDV_PORT into the pod.
      enableServiceLinks: false
      containers:
        - name: ranks
          image: rdv # built from deploy/Containerfile, with your program added
          command: [rdv, run, --group=ocean, --jobs=4, --ranks=2, --, rolling_start, primes, "1"]
          env:
            - {name: RDV_URI, value: /etc/rdv/uri}
          resources:
            requests: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: uri, mountPath: /etc/rdv, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: uri
          secret: {secretName: rdv, defaultMode: 0440}
        - name: shared-memory
          emptyDir: {medium: Memory}
