package testbed

import (
	"context"
	"net/http"
)

// Request sends a request without a body. Only the client's Timeout bounds it, so it also works during a test's clean-up.
func Request(client *http.Client, method, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(context.Background(), method, url, nil)
	if err != nil {
		return nil, err
	}
	return client.Do(request)
}
