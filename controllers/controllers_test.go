package controllers_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/reload"
)

// start runs controllers until the test ends.
func start(t *testing.T, runs ...func(context.Context) error) {
	t.Helper()
	var group errgroup.Group
	for _, run := range runs {
		group.Go(func() error { return run(t.Context()) })
	}
	t.Cleanup(func() {
		if err := group.Wait(); err != nil {
			t.Error(err)
		}
	})
}

func labelled(name, kind string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "ns", Labels: map[string]string{"postern.dev/config": kind}},
		Data:       data,
	}
}

func TestReloadFuncGetsMergedFragmentsOnlyWhenTheyChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rules := func(name, text string) *corev1.ConfigMap {
			return labelled(name, "rules", map[string]string{"tunnel": text})
		}
		clientset := fake.NewClientset(rules("a", `[ {"z": 1}, {"b": "x&y"} ]`), rules("b", "- z: 1\n- a: [no, 007]"))
		calls := make(chan string, 10)
		watcher := controllers.NewConfigWatcher(&controllers.ConfigWatcherConfig{
			Clientset: clientset, Namespace: "ns", ReloadFunc: func(d []json.RawMessage) { calls <- fmt.Sprintf("%s", d) },
		})
		expect := func(when string, want ...string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for len(calls) > 0 {
				got = append(got, <-calls)
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				t.Errorf("%s: got calls %v, want %v", when, got, want)
			}
		}
		update := func(cm *corev1.ConfigMap) {
			if _, err := clientset.CoreV1().ConfigMaps("ns").Update(t.Context(), cm, metav1.UpdateOptions{}); err != nil {
				t.Fatal(err)
			}
		}

		const all = `[{"a":["no","007"]} {"b":"x&y"} {"z":1}]`
		start(t, watcher.Run)
		expect("first sync", all)
		update(rules("a", `[{"b":"x&y"}]`))
		expect("an edit that merges the same")
		update(rules("a", `[{"b":`))
		expect("an unreadable edit")
		watcher.Reload()
		expect("Reload", all)
		update(rules("b", ""))
		expect("emptied", `[{"b":"x&y"}]`)
	})
}

func TestAddBeforeRunOutlivesTheFirstList(t *testing.T) {
	store, key := reload.NewStore(reload.StoreConfig{}), seededKey(1)
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: "ns", Clientset: fake.NewClientset(), Store: store,
	})
	for _, name := range []string{"alice", "facts-bob"} {
		authorized.Add(labelled(name, "authorized", map[string]string{"user": name, "authorized_keys": string(ssh.MarshalAuthorizedKey(key))}))
	}
	start(t, authorized.Run)
	for user, want := range map[string]bool{"alice": true, "facts-bob": false} {
		if got, err := store.Decide(t.Context(), reload.Request{User: user, Key: key}); err != nil || got.Allowed != want {
			t.Errorf("%s: got %+v, %v; want allowed = %t", user, got, err, want)
		}
	}
}

func TestAControllerNeverReadsAllNamespaces(t *testing.T) {
	err := controllers.NewAllowController(&controllers.AllowControllerConfig{Clientset: fake.NewClientset()}).Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "Namespace") {
		t.Errorf("got %v, want an error about the Namespace", err)
	}
}
