//go:build linux

package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// echoPort is where the echo server listens, whichever protocol it speaks.
const echoPort = "3000"

// newContainer turns a pod into what it takes to run it, and fills its volumes.
func (k *kubelet) newContainer(ctx context.Context, pod *corev1.Pod) (*container, error) {
	spec, n := pod.Spec.Containers[0], k.started.Add(1)
	link := fmt.Sprintf("pod%d", n)
	c := &container{
		Root:   scratchPath(link, "root"),
		IP:     fmt.Sprintf("10.244.%d.%d", 1+n/250, 1+n%250),
		Env:    []string{"PATH=" + imageDir, "HOSTNAME=" + pod.Name, "KUBERNETES_SERVICE_HOST=" + nodeIP, "KUBERNETES_SERVICE_PORT=" + apiPort},
		Mounts: map[string]string{},
		link:   link,
		log:    logPath(pod.Namespace + "_" + pod.Name),
	}
	if err := c.useImage(spec.Image); err != nil {
		return nil, err
	}
	c.Args = append(c.Args, spec.Args...)

	fields := map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "metadata.uid": string(pod.UID), "status.podIP": c.IP,
		"status.podIPs": c.IP,
	}
	for _, variable := range spec.Env {
		value := variable.Value
		if from := variable.ValueFrom; from != nil {
			if from.FieldRef == nil || fields[from.FieldRef.FieldPath] == "" {
				return nil, fmt.Errorf("the stand-in kubelet cannot supply $%s", variable.Name)
			}
			value = fields[from.FieldRef.FieldPath]
		}
		c.Env = append(c.Env, variable.Name+"="+value)
	}

	for _, mount := range spec.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		c.Mounts[mount.MountPath] = scratchPath(link, "volumes", volume.Name)
		if err := k.fill(ctx, c.Mounts[mount.MountPath], pod, volume); err != nil {
			return nil, fmt.Errorf("volume %s: %w", volume.Name, err)
		}
	}
	return c, nil
}

// useImage supplies the programs that stand for an image, whatever its tag.
func (c *container) useImage(image string) error {
	switch name, _, _ := strings.Cut(path.Base(image), ":"); name {
	case "postern-haproxy":
		haproxy, err := exec.LookPath("haproxy")
		if err != nil {
			return err
		}
		c.Mounts[imageDir+"/haproxy"] = haproxy
		c.Args, c.log = []string{"postern"}, posternLog()
	case "echo-basic", "coredns": // only tests of UDPRoute talk to the latter, but it must be Ready
		c.Args = []string{"echo-basic"}
	default:
		return fmt.Errorf("nothing stands in for the image %s", image)
	}
	c.Mounts[path.Join(imageDir, c.Args[0])] = outPath(c.Args[0])
	return nil
}

// fill makes dir hold the volume. It waits for a Secret or ConfigMap that does not exist yet.
func (k *kubelet) fill(ctx context.Context, dir string, pod *corev1.Pod, volume corev1.Volume) error {
	var files map[string][]byte
	var err error
	_ = poll(ctx, time.Hour, func(ctx context.Context) bool { // err says more
		files, err = k.filesOf(ctx, pod, volume)
		return !apierrors.IsNotFound(err)
	})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
	}
	if volume.EmptyDir != nil {
		return os.Chmod(dir, 0o777)
	}
	return nil
}

func (k *kubelet) filesOf(ctx context.Context, pod *corev1.Pod, volume corev1.Volume) (map[string][]byte, error) {
	core := k.client.CoreV1()
	switch {
	case volume.EmptyDir != nil:
		return nil, nil
	case volume.Secret != nil:
		secret, err := core.Secrets(pod.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return project(secret.Data, volume.Secret.Items), nil
	case volume.ConfigMap != nil:
		configMap, err := core.ConfigMaps(pod.Namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return project(configMap.Data, volume.ConfigMap.Items), nil
	case strings.HasPrefix(volume.Name, "kube-api-access-"):
		request, err := core.ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{},
			metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		return map[string][]byte{"token": []byte(request.Status.Token), "ca.crt": k.ca, "namespace": []byte(pod.Namespace)}, nil
	}
	return nil, fmt.Errorf("the stand-in kubelet cannot supply %s", &volume.VolumeSource)
}

// project returns the keys that items name, at their paths, or else every key.
func project[T string | []byte](data map[string]T, items []corev1.KeyToPath) map[string][]byte {
	files := map[string][]byte{}
	for _, item := range items {
		files[item.Path] = []byte(data[item.Key])
	}
	if len(items) == 0 {
		for key, value := range data {
			files[key] = []byte(value)
		}
	}
	return files
}
