# Four TGI replicas of one model. THIS HAS NOT BEEN RUN on a cluster.
#
#   kubectl create secret generic hugging-face --from-literal=token=...   # for a gated model
#   kubectl apply -f server/kubernetes.yaml
#   adb audit $(printf -- '--server http://tgi-%d.tgi:8080 ' 0 1 2 3)     # from a pod beside them
#
# The service is headless, so that each replica has a name. adb fills and watches each on its own,
# which it can't do through a load balancer. TGI is given no key: keep it inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: tgi
spec:
  clusterIP: None
  selector:
    app: tgi
  ports:
    - name: http
      port: 8080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tgi
spec:
  serviceName: tgi
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: tgi
  template:
    metadata:
      labels:
        app: tgi
    spec:
      containers:
        - name: tgi
          image: ghcr.io/huggingface/text-generation-inference:3.3.7
          args:
            - --model-id=Qwen/Qwen2.5-7B-Instruct
            # Pinned, so that a pod that restarts serves the same weights.
            - --revision=a09a35458c702b33eeacc393d103063234e8bc28
            - --dtype=bfloat16
            - --max-total-tokens=8192
            - --max-input-tokens=8191
            - --port=8080
            - --usage-stats=off
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: hugging-face
                  key: token
                  optional: true
          ports:
            - name: http
              containerPort: 8080
          resources:
            requests:
              cpu: "4"
              memory: 32Gi
            limits:
              nvidia.com/gpu: 1
          # The port opens only after the download and the warm-up.
          startupProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 180
          livenessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 30
            timeoutSeconds: 20
          volumeMounts:
            - name: weights
              mountPath: /data
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: 1Gi
  volumeClaimTemplates:
    - metadata:
        name: weights
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 50Gi
