// Goclient prints the reply to a request for $API with the bearer token $KEY, which must come over HTTP/2.
package main

import (
	"io"
	"net/http"
	"os"
)

func main() {
	request, _ := http.NewRequest(http.MethodGet, os.Getenv("API"), nil)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	reply, err := http.DefaultClient.Do(request)
	if err != nil || reply.ProtoMajor != 2 {
		panic(err)
	}
	_, _ = io.Copy(os.Stdout, reply.Body)
}
