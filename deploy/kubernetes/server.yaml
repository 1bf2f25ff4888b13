# One server for the namespace, at the address in the Secret that secret.sh prints.
apiVersion: v1
kind: Service
metadata:
  name: rdv
spec:
  selector: {app: rdv-server}
  ports:
    - {name: rdv, port: 7000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rdv-server
spec:
  replicas: 1
  # Two servers at once would each gather a part of the jobs.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: rdv-server}
  template:
    metadata:
      labels: {app: rdv-server}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      automountServiceAccountToken: false
      # Otherwise the Service "rdv" puts variables such as RDV_PORT into the pod.
      enableServiceLinks: false
      containers:
        - name: server
          image: rdv # built from deploy/Containerfile; put your registry in front
          command: [rdv-server, --listen=:7000, --secret-file=/etc/rdv/uri, --report-uri=/var/lib/rdv/uri]
          ports:
            - containerPort: 7000
          readinessProbe:
            tcpSocket: {port: 7000}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: uri, mountPath: /etc/rdv, readOnly: true}
            - {name: state, mountPath: /var/lib/rdv}
      volumes:
        - name: uri
          secret: {secretName: rdv, defaultMode: 0440}
        # Outlives the container, but not the pod. Waiting jobs join a new pod again by themselves.
        - name: state
          emptyDir: {}
