# The Secret pmg-keys, with cert.pem and key.pem, is made for each sweep.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: pmg
  namespace: default
spec:
  job:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      nodeSelector: {}
      containers:
      - name: driver
        image: registry.example.com/pmg-dask:0.3.0
        command:
        - python
        args:
        - -m
        - pmg_dask
        - run
        - /data/s.zarr
        - --out
        - /data/results
        - --config
        - /etc/pmg/config/sweep.json
        env:
        - name: OMP_NUM_THREADS
          value: '1'
        - name: OPENBLAS_NUM_THREADS
          value: '1'
        - name: MKL_NUM_THREADS
          value: '1'
        - name: MALLOC_TRIM_THRESHOLD_
          value: '134217728'
        - name: MALLOC_MMAP_THRESHOLD_
          value: '33554432'
        - name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE
          value: 'False'
        - name: CUPY_CUDA_PER_THREAD_DEFAULT_STREAM
          value: '1'
        envFrom: []
        resources:
          requests:
            cpu: '1'
            memory: 4096Mi
          limits:
            cpu: '1'
            memory: 4096Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: keys
          mountPath: /etc/pmg/keys
          readOnly: true
        - name: data-0
          mountPath: /data
        - name: config
          mountPath: /etc/pmg/config
      volumes:
      - name: keys
        secret:
          secretName: pmg-keys
      - name: data-0
        persistentVolumeClaim:
          claimName: pmg-data
      - name: config
        configMap:
          name: pmg-config
      restartPolicy: Never
  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          nodeSelector: {}
          containers:
          - name: worker
            image: registry.example.com/pmg-dask:0.3.0
            command:
            - python
            args:
            - -m
            - distributed.cli.dask_worker
            - tls://pmg-scheduler.default.svc:8786
            - --nworkers
            - '16'
            - --nthreads
            - '1'
            - --memory-limit
            - '2147483648'
            - --no-dashboard
            - --dashboard-address
            - 127.0.0.1:0
            - --preload
            - pmg_dask.runtime.clusters.tls_errors
            - --protocol
            - tls
            - --tls-ca-file
            - /etc/pmg/keys/cert.pem
            - --tls-cert
            - /etc/pmg/keys/cert.pem
            - --tls-key
            - /etc/pmg/keys/key.pem
            env:
            - name: OMP_NUM_THREADS
              value: '1'
            - name: OPENBLAS_NUM_THREADS
              value: '1'
            - name: MKL_NUM_THREADS
              value: '1'
            - name: MALLOC_TRIM_THRESHOLD_
              value: '134217728'
            - name: MALLOC_MMAP_THRESHOLD_
              value: '33554432'
            - name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE
              value: 'False'
            - name: CUPY_CUDA_PER_THREAD_DEFAULT_STREAM
              value: '1'
            envFrom: []
            resources:
              requests:
                cpu: '16'
                memory: 32768Mi
              limits:
                cpu: '16'
                memory: 32768Mi
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - name: keys
              mountPath: /etc/pmg/keys
              readOnly: true
            - name: data-0
              mountPath: /data
          volumes:
          - name: keys
            secret:
              secretName: pmg-keys
          - name: data-0
            persistentVolumeClaim:
              claimName: pmg-data
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          nodeSelector: {}
          containers:
          - name: scheduler
            image: registry.example.com/pmg-dask:0.3.0
            command:
            - python
            args:
            - -m
            - distributed.cli.dask_scheduler
            - --port
            - '8786'
            - --dashboard-address
            - 127.0.0.1:8787
            - --preload
            - pmg_dask.runtime.clusters.tls_errors
            - --protocol
            - tls
            - --tls-ca-file
            - /etc/pmg/keys/cert.pem
            - --tls-cert
            - /etc/pmg/keys/cert.pem
            - --tls-key
            - /etc/pmg/keys/key.pem
            env:
            - name: OMP_NUM_THREADS
              value: '1'
            - name: OPENBLAS_NUM_THREADS
              value: '1'
            - name: MKL_NUM_THREADS
              value: '1'
            - name: MALLOC_TRIM_THRESHOLD_
              value: '134217728'
            - name: MALLOC_MMAP_THRESHOLD_
              value: '33554432'
            - name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE
              value: 'False'
            - name: CUPY_CUDA_PER_THREAD_DEFAULT_STREAM
              value: '1'
            - name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES
              value: '0'
            envFrom: []
            resources:
              requests:
                cpu: '1'
                memory: 2048Mi
              limits:
                cpu: '1'
                memory: 2048Mi
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
            - name: keys
              mountPath: /etc/pmg/keys
              readOnly: true
            - name: data-0
              mountPath: /data
            ports:
            - name: tcp-comm
              containerPort: 8786
            readinessProbe:
              tcpSocket:
                port: tcp-comm
              periodSeconds: 5
          volumes:
          - name: keys
            secret:
              secretName: pmg-keys
          - name: data-0
            persistentVolumeClaim:
              claimName: pmg-data
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: pmg
            dask.org/component: scheduler
          ports:
          - name: tcp-comm
            port: 8786
            targetPort: tcp-comm
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pmg-config
  namespace: default
data:
  sweep.json: '{"cluster": "tls://pmg-scheduler.default.svc:8786", "kubernetes": {"image":
    "registry.example.com/pmg-dask:0.3.0", "cpu": {"count": 2, "cores": 16, "memory":
    34359738368}, "gpu": {"count": 2, "gpus": 1}, "volumes": {"/data": "pmg-data"}},
    "k": 20, "curvature_k": 32, "sample_size": "equal", "select": {"model": null,
    "seed": null, "label": null}, "tls": {"ca": "/etc/pmg/keys/cert.pem", "cert":
    "/etc/pmg/keys/cert.pem", "key": "/etc/pmg/keys/key.pem"}, "needs_gpu": true,
    "wait": 3600}'
---
apiVersion: kubernetes.dask.org/v1
kind: DaskWorkerGroup
metadata:
  name: pmg-gpu
  namespace: default
spec:
  cluster: pmg
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      nodeSelector: {}
      containers:
      - name: worker
        image: registry.example.com/pmg-dask:0.3.0
        command:
        - python
        args:
        - -m
        - dask_cuda.cli
        - tls://pmg-scheduler.default.svc:8786
        - --nthreads
        - '3'
        - --memory-limit
        - '17179869184'
        - --no-dashboard
        - --dashboard-address
        - 127.0.0.1:0
        - --preload
        - pmg_dask.runtime.clusters.tls_errors
        - --protocol
        - tls
        - --tls-ca-file
        - /etc/pmg/keys/cert.pem
        - --tls-cert
        - /etc/pmg/keys/cert.pem
        - --tls-key
        - /etc/pmg/keys/key.pem
        env:
        - name: OMP_NUM_THREADS
          value: '1'
        - name: OPENBLAS_NUM_THREADS
          value: '1'
        - name: MKL_NUM_THREADS
          value: '1'
        - name: MALLOC_TRIM_THRESHOLD_
          value: '134217728'
        - name: MALLOC_MMAP_THRESHOLD_
          value: '33554432'
        - name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE
          value: 'False'
        - name: CUPY_CUDA_PER_THREAD_DEFAULT_STREAM
          value: '1'
        envFrom: []
        resources:
          requests:
            cpu: '4'
            memory: 16384Mi
          limits:
            cpu: '4'
            memory: 16384Mi
            nvidia.com/gpu: '1'
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: keys
          mountPath: /etc/pmg/keys
          readOnly: true
        - name: data-0
          mountPath: /data
      volumes:
      - name: keys
        secret:
          secretName: pmg-keys
      - name: data-0
        persistentVolumeClaim:
          claimName: pmg-data
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
        effect: NoSchedule
